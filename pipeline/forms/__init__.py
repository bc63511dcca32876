"""`fit`: the forms of a model that it tries, and how it judges them."""
