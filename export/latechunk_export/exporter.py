"""Writing bundles. The runtime reaches this module through the `latechunk.exporter` entry point."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from filelock import FileLock

from latechunk.bundle import MANIFEST, OPERATIONS, PROBES, TOKENIZER, WEIGHTS, Bundle, FileRecord
from latechunk.errors import LatechunkError
from latechunk.files import cache_folder, digest, drafting, read_json, write_json
from latechunk.loading import check_declared
from latechunk.selfcheck import check_shared_files
from latechunk_export.checkpoint import Checkpoint
from latechunk_export.hub import locate
from latechunk_export.model import read_model
from latechunk_export.probes import make_probes
from latechunk_export.tensors import write_weights
from latechunk_export.variants import Request, build_variant


def export(
    model: str,
    output: Path,
    declared: dict[str, str],
    request: Request | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> Bundle:
    """Make a bundle from a checkpoint, or from another bundle, with the variant requested if any."""
    output = output.expanduser().resolve()
    if output.exists() and not (output / MANIFEST).exists() and (output.is_file() or any(output.iterdir())):
        raise LatechunkError(f"{output} exists and is not a bundle, so it will not be replaced")
    folder, revision = locate(model)
    source = Bundle.open(folder) if (folder / MANIFEST).exists() else None
    if source:
        check_declared(source, declared)
        check_shared_files(source)
        if request and folder.resolve() == output:
            return _extend(source, request)

    with drafting(output) as draft:
        draft.mkdir()
        if source:
            for name in filter(source.is_whole, source.files):
                shutil.copyfile(folder / name, draft / name)
            bundle = replace(source, folder=draft)
        else:
            bundle = _write_model(
                Checkpoint(folder, model if revision else str(folder), revision, declared), draft, say
            )
        if request:
            build_variant(bundle, request)
        with _locked(output):
            _keep_other_variants(bundle, output)
            bundle.save()
            _publish(draft, output)
    return Bundle.open(output)


def export_once(model: str, folder: Path, declared: dict[str, str]) -> Bundle:
    """Export into the cache, unless another process has done so in the meantime."""
    with _locked(folder, "first export"):
        return Bundle.open(folder) if (folder / MANIFEST).exists() else export(model, folder, declared)


def add_variant(bundle: Bundle, target: str, precision: str) -> Bundle:
    return _extend(bundle, Request(target, precision, by_user=False, say=logging.getLogger("latechunk").warning))


def _extend(bundle: Bundle, request: Request) -> Bundle:
    if not os.access(bundle.folder, os.W_OK):
        precision = f" --precision {request.precision}" if request.precision else ""
        raise LatechunkError(
            f"{bundle.folder} is read-only, so a variant cannot be added to it: "
            f"latechunk export {bundle.folder} -o NEW_BUNDLE --target {request.target}{precision}"
        )
    with _locked(bundle.folder.resolve()):
        bundle = Bundle.open(bundle.folder)  # another process may have added a variant
        build_variant(bundle, request)
    return bundle


def _write_model(checkpoint: Checkpoint, folder: Path, say: Callable[[str], None]) -> Bundle:
    model = read_model(checkpoint)
    for line in (f"architecture: {model.architecture}", *model.choices):
        say(line)
    (folder / TOKENIZER).write_text(model.tokenizer_json, encoding="utf-8")
    write_json(folder / OPERATIONS, model.program.to_json())
    files = {name: FileRecord.of(folder / name) for name in (TOKENIZER, OPERATIONS)}
    try:
        files[WEIGHTS] = write_weights(folder / WEIGHTS, model.tensors.values())
        fingerprint = digest([record.sha256 for record in files.values()], asdict(model.recipe))
        write_json(folder / PROBES, make_probes(folder, model.recipe, model.program))
    except LatechunkError as error:
        raise LatechunkError(f"{checkpoint.name}: {error}") from error
    files[PROBES] = FileRecord.of(folder / PROBES)
    source = {"model": checkpoint.name, "revision": checkpoint.revision, "declared": checkpoint.declared}
    return Bundle(folder, source, model.architecture, model.recipe, model.fp16_safe, fingerprint, files, {})


def _keep_other_variants(bundle: Bundle, output: Path) -> None:
    """Exporting the same model again for another target adds to the bundle that is there."""
    try:
        old = Bundle.open(output)
    except LatechunkError:
        return
    if old.fingerprint == bundle.fingerprint:
        for name, variant in old.variants.items():
            if name in bundle.variants and variant.exported:
                bundle.variants[name] = replace(bundle.variants[name], exported=True)
            elif name not in bundle.variants and all(map(old.is_whole, variant.parts.values())):
                bundle.variants[name] = variant
                for file in set(variant.parts.values()) - bundle.files.keys():
                    shutil.copyfile(output / file, bundle.folder / file)
                    bundle.files[file] = old.files[file]


def _publish(draft: Path, output: Path) -> None:
    """Put the draft in the output's place. Files that the user added to an old bundle move over."""
    if not output.exists():
        draft.rename(output)
        return
    try:
        replaced = set(read_json(output / MANIFEST).get("files", ()))
    except LatechunkError:
        replaced = set()
    retired = draft.with_suffix(".old")
    output.rename(retired)
    draft.rename(output)
    for path in retired.iterdir():
        if path.name not in replaced and not (output / path.name).exists():
            path.rename(output / path.name)
    shutil.rmtree(retired)


@contextmanager
def _locked(folder: Path, purpose: str = "change") -> Iterator[None]:
    lock = FileLock(cache_folder() / "locks" / digest(str(folder), purpose))
    try:
        lock.acquire()
    except OSError as error:
        raise LatechunkError(f"cannot write to {cache_folder()}: {error.strerror}; set LATECHUNK_CACHE") from error
    try:
        yield
    finally:
        lock.release()
