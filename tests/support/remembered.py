"""Hundreds of commands read the same few files and generate the same C. Each worker does that work once."""

import functools
import hashlib
import pickle

import typer.main
from stapes.codegen import library
from stapes.export.tflite import reader
from stapes.pipeline.loading import model

MOST_KEPT = 64


def remembering(function, key_of):
    """Only a call that succeeds is kept, and the one that was used longest ago makes room."""
    kept = {}

    def remembered(*arguments, **options):
        key = hashlib.sha256(key_of(*arguments, **options)).digest()
        kept[key] = result = kept.pop(key, None) or function(*arguments, **options)
        for old in list(kept)[:-MOST_KEPT]:
            kept.pop(old, None)
        return result

    return remembered


generate_library = remembering(library.generate_library, lambda *arguments, **named: pickle.dumps((arguments, named)))


def remember_repeated_work():
    read = reader.read_tflite
    pickled = remembering(lambda *arguments: pickle.dumps(read(*arguments)), lambda content, *_: content)
    # A graph can be changed, so each caller gets its own.
    reader.read_tflite = lambda *arguments: pickle.loads(pickled(*arguments))
    model.generate_library = generate_library
    typer.main.get_command = functools.cache(typer.main.get_command)
