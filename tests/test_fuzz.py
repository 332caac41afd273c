"""Damaged files give a log or an ``InputError``, never another error. For longer: python tests/test_fuzz.py SECONDS"""

import gzip
import io
import itertools
import logging
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import pandas as pd
from logs import NEWS_IDS, read, settings
from logs import write as write_mind
from test_exports import FORMS
from test_other_readers import write, write_ebnerd

import recbole_mindsim as rm
from recbole_mindsim.data.formats.atomic import write_atomic
from recbole_mindsim.data.splits import split_log

PIECES = [
    *(
        b"",
        b'"',
        b"\t",
        b",",
        b";",
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b"\xef\xbb\xbf",
        b" ",
        b"-",
        b"#",
        b"[",
        b"{",
        b"null",
    ),
    *(
        b"1e999",
        b"-1",
        b"nan",
        b"inf",
        b"0",
        b"9" * 30,
        b"1.5E+15",
        b"\\ud800",
        b"13/13/2024",
        b"0001-01-01",
        b"25:61",
    ),
    *(
        b"9999-12-31",
        b"time",
        b"user",
        b"clicked",
        b"date",
        "\u0663".encode(),
        "\u00b2".encode(),
        "\u2028".encode(),
    ),
]
CELLS = [
    None,
    "",
    "x y",
    -1,
    1e300,
    float("nan"),
    True,
    [],
    [None],
    [[1]],
    {"a": 1},
    b"\xff",
    pd.Timestamp("1960-01-01"),
]
SETTINGS = [
    {"text_model": "none"},
    {"missing_items": "drop"},
    {"click_values": "1"},
    {"day_start": 0},
    {"encoding": "utf-16"},
]


def write_samples(top):
    """A small sound log in each format."""
    for form in ("csv", "parquet", *FORMS):
        (folder := top / form).mkdir()
        rows = pd.read_csv(write(folder) / "log.csv").assign(
            seconds=3.5, date=lambda rows: rows.time.str[:10]
        )
        (folder / "log.csv").unlink()
        plain = {"csv": pd.DataFrame.to_csv, "parquet": pd.DataFrame.to_parquet}
        (FORMS | plain)[form](rows, folder / f"log.{form}")
    rm.convert(top / "csv", top / "atomic")
    (write_mind(top / "mind") / "entity_embedding.vec").write_text("Q1\t1\t2\nQ2\t3\t4\n")
    shutil.make_archive(top / "zip" / "log", "zip", top / "mind")
    write_ebnerd(top / "ebnerd", [("1", "U1", 1e9, ["N1"], ["N2", "N3"], [1, 0])] * 2, NEWS_IDS)
    vectors = pd.DataFrame({"id": list("abc"), "vector": [[1.0, 2.0]] * 3})
    vectors.to_csv(shutil.copytree(top / "csv", top / "vectors") / "vectors.tsv", index=False)
    vectors.to_parquet(shutil.copytree(top / "csv", top / "vectors-parquet") / "vectors.parquet")
    return sorted(top.iterdir())


def damaged(data, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        pieces = re.split(rng.choice([rb"([\t,;\n])", rb"(\n)", rb"(\W)"]), data)
        place = rng.randrange(len(pieces))
        other = rng.randrange(len(pieces))
        match rng.randrange(6):
            case 0 | 1:
                pieces[place] = rng.choice(PIECES)
            case 2:
                pieces.insert(place, rng.choice([*PIECES, pieces[other]]))
            case 3:
                del pieces[place : rng.choice([place + 2, None])]
            case 4:
                pieces = [rng.choice(PIECES) if piece == pieces[place] else piece for piece in pieces]
            case 5:
                pieces[place] = rng.randbytes(len(pieces[place]))
        data = b"".join(pieces)
    return data


def damage(path, rng):
    """Its bytes or, for a packed file, as often what is packed in it."""
    data = path.read_bytes()
    if path.suffix == ".gz" and rng.random() < 0.7:
        return path.write_bytes(gzip.compress(damaged(gzip.decompress(data), rng)))
    if path.suffix.lower() in (".parquet", ".xlsx") and rng.random() < 0.7:
        is_excel = path.suffix != ".parquet"
        file = io.BytesIO()
        table = pd.read_excel(path, "Data", header=None) if is_excel else pd.read_parquet(path)
        name = rng.choice(list(table))
        cell = rng.choice(CELLS)
        table[name] = [cell if rng.random() < 0.7 else old for old in table[name]]
        with suppress(Exception):  # a table that cannot be saved is no input
            table.to_excel(file, engine="openpyxl") if is_excel else table.to_parquet(file)
            return path.write_bytes(file.getvalue())
    return path.write_bytes(damaged(data, rng))


def try_case(samples, seed, scratch):
    """Whether it was read."""
    rng = random.Random(seed)
    folder = rng.choice(samples)
    path = rng.choice(sorted(folder.iterdir()))
    given = rng.choice([{}] * 5 + SETTINGS) | {"news_vectors": next(folder.glob("vectors.*"), None)}
    sound = path.read_bytes()
    try:
        damage(path, rng)
        log = read(folder, **given)
        write_atomic(log, scratch, "log")
        with suppress(rm.InputError):
            split_log(log, settings())
    except rm.InputError:
        return False
    finally:
        path.write_bytes(sound)
    return True


def test_damaged_files_give_a_log_or_an_input_error(tmp_path_factory):
    samples = write_samples(tmp_path_factory.mktemp("samples"))
    scratch = tmp_path_factory.mktemp("atomic")
    for folder in samples:
        assert len(read(folder, news_vectors=next(folder.glob("vectors.*"), None))) > 1
    assert 0.05 < sum(try_case(samples, seed, scratch) for seed in range(300)) / 300 < 0.9


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as top, tempfile.TemporaryDirectory() as work:
        logs = write_samples(Path(top))
        end = time.monotonic() + float(sys.argv[1])
        faults = {}
        results = 0
        for count in itertools.count(int(sys.argv[2]) if sys.argv[2:] else 0):
            if time.monotonic() > end:
                break
            try:
                results += try_case(logs, count, Path(work))
            except Exception as error:
                package_frames = [
                    frame
                    for frame in traceback.extract_tb(error.__traceback__)
                    if "mindsim" in frame.filename
                ]
                faults.setdefault(
                    f"{package_frames[-1:]} {type(error).__name__}", f"seed {count}: {error!s:.150}"
                )
    print(
        f"Up to seed {count:,}: {results:,} were read, and {len(faults)} kinds of fault",
        *faults.items(),
        sep="\n",
    )
    sys.exit(bool(faults))
