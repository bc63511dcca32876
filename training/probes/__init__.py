"""Linear probes on a gated network's masks (arXiv 2602.10666): their data, labels and fits."""
