"""cleanvision and imagededup on a directory. It runs in the peers' own environment.

The last line of the output is JSON: by tool, the seconds at its default setting, and by setting
the pairs of file names that it joins.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from cleanvision import Imagelab
from imagededup.methods import PHash

HAMMING_DISTANCES, DEFAULT_HAMMING_DISTANCE = range(0, 17, 2), 10
HASH_SIZES = (8, 6, 5, 4)  # The first is the default.


def run_imagededup(directory: Path) -> dict[str, Any]:
    hasher, start_time = PHash(verbose=False), time.perf_counter()
    hashes = hasher.encode_images(directory, recursive=True)
    hasher.find_duplicates(encoding_map=hashes, max_distance_threshold=DEFAULT_HAMMING_DISTANCE)
    seconds = time.perf_counter() - start_time
    matches = hasher.find_duplicates(
        encoding_map=hashes, max_distance_threshold=max(HAMMING_DISTANCES), scores=True
    )
    pairs = {
        limit: [
            (Path(name).name, Path(other).name)
            for name, others in matches.items()
            for other, distance in others
            if distance <= limit
        ]
        for limit in HAMMING_DISTANCES
    }
    return {"seconds": seconds, "pairs": pairs}


def run_cleanvision(directory: Path) -> dict[str, Any]:
    seconds, pairs = [], {}
    for hash_size in HASH_SIZES:
        start_time, lab = time.perf_counter(), Imagelab(str(directory), verbose=False)
        lab.find_issues({"near_duplicates": {"hash_size": hash_size}}, verbose=False)
        seconds.append(time.perf_counter() - start_time)
        sets = [*lab.info["near_duplicates"]["sets"], *lab.info["exact_duplicates"]["sets"]]
        pairs[hash_size] = [(Path(paths[0]).name, Path(p).name) for paths in sets for p in paths]
    return {"seconds": seconds[0], "pairs": pairs}


if __name__ == "__main__":
    root = Path(sys.argv[1])
    print(json.dumps({"imagededup": run_imagededup(root), "cleanvision": run_cleanvision(root)}))
