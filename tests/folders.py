"""Look at folders on disk, and alter them as an accident or another release would."""

import json
import shutil

import numpy as np
import safetensors.numpy
import xxhash


def contents(folder):
    """Every file's bytes. The lock holds nothing, and any writer may leave one."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def stored_arrays(folder):
    return safetensors.numpy.load_file(folder / manifest_of(folder)["state"])


def stored_header(folder):
    return json.loads(stored_arrays(folder)["header"].tobytes())


def rewrite_manifest(folder, **changes):
    """With a sound checksum, made as docs/format.md says."""
    body = manifest_of(folder) | changes
    del body["checksum"]
    body["checksum"] = xxhash.xxh3_128_hexdigest(json.dumps(body, sort_keys=True).encode())
    (folder / "manifest.json").write_text(json.dumps(body))


def rewrite_header(folder, header):
    data = safetensors.numpy.save(
        stored_arrays(folder) | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    )
    (folder / manifest_of(folder)["state"]).write_bytes(data)
    rewrite_manifest(folder, state_fingerprint=f"{len(data)}:{xxhash.xxh3_128_hexdigest(data)}")


def another_export(encoder, folder, **changes):
    """The same graphs under another model name, which is all that the store sees of another export."""
    shutil.copytree(encoder, folder)
    (folder / manifest_of(folder)["model"]).rename(folder / "model-0123456789ab")
    rewrite_manifest(folder, model="model-0123456789ab", **changes)
    return folder


def strays(folder):
    """The files in a bundle that nothing refers to."""
    manifest = manifest_of(folder)
    named = {"manifest.json", manifest["state"], *(f"{manifest['model']}/{n}" for n in manifest["files"])}
    named |= {f"thumbnails/{key}.jpg" for key in stored_header(folder)["examples"]["id"]}
    return {name for name in contents(folder) if not name.startswith("history/")} - named
