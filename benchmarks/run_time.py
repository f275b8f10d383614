"""The default run and the whole of Banking77, on the local model."""

import sys
import tempfile

from benchmarks.process import measure, public_data


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        measure("classify", "download the model before the clock starts", folder=folder)
        default = measure("run", folder=folder)
        print(f"loop run: {default.seconds:.1f} s (target 30), {default.megabytes:.0f} MB")
        large = measure("run", "banking77", folder=folder, LOOP_DATA_DIR=str(public_data()))
        print(
            f"loop run banking77: {large.seconds:.0f} s (target 300), "
            f"{large.megabytes:.0f} MB (target 1,500)"
        )
    return default.seconds < 30 and large.seconds < 300 and large.megabytes < 1500


if __name__ == "__main__":
    sys.exit(not main())
