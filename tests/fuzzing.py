"""Feeds damaged files to the three readers: `python -m tests.fuzzing [cases] [seed]`.

Each must give a result that can be used, or a ValueError. Set NUMBA_BOUNDSCHECK=1 and a fresh
NUMBA_CACHE_DIR, so that a wrong index in compiled code raises.
"""

import io
import json
import random
import re
import sys
import tempfile
import warnings
import zipfile
from contextlib import suppress

import numpy as np

import fastml
from fastml._models.libsvm import LibsvmModel
from tests.models.kinds import every_kind
from tests.support import blobs, succeeds

TEXT = b"# rows\r\n+1 qid:3 1:0.5 7:-1e-3 # note\n-1 qid:4\n2.5 qid:4 12:1 3:.25 4:123456789.123\n"
WORDS = (
    b"", b" ", b"\n", b"\r", b":", b",", b"#", b"-", b"e", b".", b"\0", b"\xff", b"0", b"-1", b"2",
    b"nan", b"inf", b"1e999", b"1e-999", b"qid:", b"2147483647", b"2147483648", b"9" * 19,
    b"9" * 400, b"SV\n", b"precomputed", b"one_class", b"c_svc", b"probA 1\n",
)  # fmt: skip
VALUES = (
    None,
    True,
    0,
    -1,
    2,
    2**40,
    0.5,
    "",
    "linear",
    "precomputed",
    [],
    {"dict": []},
    {"array": 0},
)


def spliced(text, rng):
    pieces = re.split(rb"([\s:])", text)
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(pieces))
        pieces[place] = rng.choice([b"", pieces[place]]) + rng.choice([*WORDS, *pieces[:20]])
    text = b"".join(pieces)
    return text[: rng.randrange(len(text) + 1)] if rng.random() < 0.1 else text


def data_file(rng):
    options = {name: rng.random() < 0.3 for name in ("multilabel", "query_id")}
    X, y, *_ = fastml.load_svmlight_file(io.BytesIO(spliced(TEXT, rng)), **options)
    X.check_format()
    assert X.shape[0] == len(y)


def libsvm_models():
    with tempfile.TemporaryDirectory() as folder:
        fastml.dump_svmlight_file(*blobs(12, 3), f"{folder}/rows", zero_based=False)
        for flags in "-b 1", "-s 2 -t 0", "-s 3 -t 1":
            succeeds("svm-train", *flags.split(), f"{folder}/rows", f"{folder}/model")
            with open(f"{folder}/model", "rb") as file:
                yield file.read()


def libsvm_model(rng, texts, X):
    model = LibsvmModel.read(io.BytesIO(spliced(rng.choice(texts), rng)))
    assert len(model.predict(X, "probA" in model.header)[0]) == X.shape[0]


def places_in(tree):
    for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(branch, dict | list):
            yield from places_in(branch)


def altered(array, rng):
    changes = [
        lambda: array.ravel()[1:], lambda: array.T, lambda: array[None], lambda: array.astype(str),
        lambda: np.zeros_like(array), lambda: np.asfortranarray(array), lambda: array[::-1],
        lambda: array.astype(rng.choice(["f4", "i1", "u8", ">f8", "c16", "?"])),
        lambda: array * rng.choice([-1, 10**9, np.nan]),
    ]  # fmt: skip
    with suppress(TypeError, ValueError, IndexError, OverflowError):
        return rng.choice(changes)()
    return array


def model_file(rng, models):
    members, X = rng.choice(models)
    members = dict(members)
    if rng.random() < 0.5:
        tree, key = rng.choice(list(places_in(index := json.loads(members["model.json"]))))
        tree[key] = rng.choice(VALUES)
        members["model.json"] = json.dumps(index)
    else:
        name = rng.choice(list(members)[1:])
        np.save(stream := io.BytesIO(), altered(np.load(io.BytesIO(members[name])), rng))
        members[name] = stream.getvalue()
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    assert len(fastml.load(stream).predict(X)) == X.shape[0]


def members_of(model):
    fastml.save(model, stream := io.BytesIO())
    with zipfile.ZipFile(stream) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def fuzz(cases, seed=0):
    """Each fault that is not a ValueError, with the seed that brings it back."""
    models = [(members_of(model), X) for model, X in every_kind().values()]
    texts, X = list(libsvm_models()), fastml.load_svmlight_file(io.BytesIO(TEXT))[0]
    readers = (data_file, ()), (libsvm_model, (texts, X)), (model_file, (models,))
    for case in range(seed, seed + cases):
        for reader, samples in readers:
            try:
                with suppress(ValueError), warnings.catch_warnings(action="ignore"):
                    reader(random.Random(case), *samples)
            except Exception as fault:
                yield f"{reader.__name__}, seed {case}: {fault!r}"


if __name__ == "__main__":
    for fault in fuzz(*map(int, sys.argv[1:] or [10_000])):
        print(fault, flush=True)
