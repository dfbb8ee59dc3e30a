"""The layout of huggingface_hub's cache."""

import hashlib
import os
from itertools import pairwise


def cached(cache, source, commit, name=None, *, shared):
    """Put a file in the cache, and return its link there. A `shared` one is two links away."""
    content, repository = source.read_bytes(), cache / "models--owner--repo"
    digest = hashlib.sha256(content).hexdigest()
    chain = [
        repository / "snapshots" / commit / (name or source.name),
        repository / "blobs" / digest,
    ]
    chain += [cache / "blobs" / digest[:2] / digest] * shared
    for path in chain:
        path.parent.mkdir(parents=True, exist_ok=True)
    chain[-1].write_bytes(content)
    for link, target in pairwise(chain):
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(target, link.parent))
    return chain[0]
