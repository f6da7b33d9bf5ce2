"""Corpus jobs that are killed, repeated, raced or out of disk."""

import json
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from filelock import FileLock

from latechunk_export import samples


def write_corpus(path, count, words=60):
    generator, vocabulary = random.Random(0), samples.ENGLISH.split()
    with path.open("w") as file:
        for number in range(count):
            print(json.dumps({"id": number, "text": " ".join(generator.choices(vocabulary, k=words))}), file=file)
    return path


def command(bundle, corpus, output):
    return [sys.executable, "-m", "latechunk", "embed", bundle, corpus, "-o", output]


def finished_documents(output):
    with closing(sqlite3.connect(output.with_name(f".{output.name}.journal"))) as journal:
        return journal.execute("SELECT count(*) FROM done").fetchone()[0]


def test_a_second_run_embeds_only_what_changed(cli, bundles, tmp_path):
    corpus, out = write_corpus(tmp_path / "in.jsonl", 20), tmp_path / "out.parquet"
    arguments = ["embed", bundles("bert"), corpus, "-o"]
    cli(*arguments, out)
    assert "20 documents, 0 of them" in cli(*arguments, out).out
    lines = corpus.read_text().splitlines()
    changed = [json.dumps({"id": "new", "text": "New."}), lines[5].replace('"}', ' More."}'), *lines[:5:-1]]
    corpus.write_text("\n".join(changed))
    assert "16 documents, 2 of them" in cli(*arguments, out).out
    cli(*arguments, tmp_path / "fresh.parquet")
    updated, fresh = pq.read_table(out), pq.read_table(tmp_path / "fresh.parquet")
    assert updated.drop("vector").equals(fresh.drop("vector"))
    assert updated["vector"].combine_chunks().flatten().to_pylist() == pytest.approx(
        fresh["vector"].combine_chunks().flatten().to_pylist(), abs=1e-5
    )
    assert "16 of them" in cli(*arguments, out, "--context", "none").out
    assert "16 of them" in cli("embed", bundles("mpnet"), corpus, "-o", out, "--context", "none").out


def test_two_runs_do_not_share_an_output(refused, bundles, tmp_path):
    with FileLock(tmp_path / ".out.parquet.lock"):
        corpus = write_corpus(tmp_path / "in.jsonl", 2)
        refused("embed", bundles("bert"), corpus, "-o", tmp_path / "out.parquet", words=["another latechunk run"])


@pytest.mark.parametrize(("documents", "kills"), [(2500, 3), pytest.param(5000, 20, marks=pytest.mark.slow)])
def test_a_killed_job_ends_with_the_same_rows(bundles, tmp_path, documents, kills):
    corpus, out = write_corpus(tmp_path / "in.jsonl", documents), tmp_path / "out.parquet"
    began = time.perf_counter()
    subprocess.run(command(bundles("bert"), corpus, tmp_path / "unbroken.parquet"), check=True)
    whole, generator = time.perf_counter() - began, random.Random(1)
    expected = pq.read_table(tmp_path / "unbroken.parquet")
    while kills:
        with subprocess.Popen(command(bundles("bert"), corpus, out)) as job:
            time.sleep(generator.uniform(0.05, 0.55) * whole)
            job.kill()
        assert job.returncode in (0, -signal.SIGKILL)
        if out.exists():  # it got to the end, so the remaining kills need a new job
            assert pq.read_table(out).equals(expected)
            out.unlink()
        else:
            assert job.returncode
            kills -= 1
    subprocess.run(command(bundles("bert"), corpus, out), check=True)
    assert pq.read_table(out).equals(expected)
    assert not [path for path in tmp_path.glob(".*") if path.stat().st_size]


def test_a_full_disk_loses_nothing(cli, bundles, tmp_path):
    corpus, out = write_corpus(tmp_path / "in.jsonl", 1500), tmp_path / "out.parquet"
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_200_000, 1_200_000))  # noqa: E731
    result = subprocess.run(command(bundles("bert"), corpus, out), capture_output=True, text=True, preexec_fn=limit)
    assert (result.returncode, result.stderr.count("\n"), out.exists()) == (1, 1, False)
    assert f"cannot write {out}" in result.stderr
    kept = finished_documents(out)
    assert kept > 0
    assert f"1,500 documents, {1500 - kept:,} of them" in cli("embed", bundles("bert"), corpus, "-o", out).out


@pytest.mark.slow
def test_memory_is_flat(bundles, tmp_path):
    # A child starts with its parent's peak, so a small process in between does the measuring.
    measure = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:]); print(r.getrusage(r.RUSAGE_CHILDREN)[2])"
    )
    peaks = []
    for count in (10_000, 100_000):
        job = command(bundles("bert"), write_corpus(tmp_path / "in.jsonl", count), tmp_path / f"{count}.parquet")
        peaks.append(int(subprocess.check_output([sys.executable, "-c", measure, *job]).split()[-1]))
    print("peak kB", peaks)
    assert peaks[1] < 1.15 * peaks[0]
