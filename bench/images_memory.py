"""Peak memory and the broker's store, by the number of images: bench/run images_memory [--images 2000 20000]"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import common
from common import BIN, DATA, print_table
from fleet import free_fleet
from PIL import Image

MODEL = "google/vit-base-patch16-224"
PHOTO = DATA.parent / "images" / "rocket.jpg"
MEASURED = ("producer", "preprocessor", "worker", "broker", "store")
# A peak may differ by this factor and these bytes, as the collector's timing and the queue's depth do.
SLACK, SLACK_BYTES = 1.25, 32e6


def write_images(folder: Path, count: int) -> list[str]:
    """One small photograph, made distinct by a number after the end of its data. Returns a JSON line for each."""
    jpeg = io.BytesIO()
    Image.open(PHOTO).resize((320, 240)).save(jpeg, "JPEG", quality=95)
    for i in range(count):
        (folder / f"{i}.jpg").write_bytes(jpeg.getvalue() + b"%d" % i)
    return [json.dumps({"image": f"{i}.jpg"}) + "\n" for i in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[2000, 20000])
    counts = sorted(parser.parse_args().images)
    if not common.is_offline():
        warm: list[str | Path] = [BIN / "stoker", "run", PHOTO, "-o", "-", "--model", MODEL, "--log-level=error"]
        subprocess.run(warm, check=True, stdout=subprocess.DEVNULL)
    common.go_offline()
    rows, peaks = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lines = write_images(folder, counts[-1])
        for count in counts:
            (source := folder / "images.jsonl").write_text("".join(lines[:count]))
            with free_fleet(folder, MODEL) as fleet:
                report = fleet.job(source, ".csv", "--image-column=image")
            if report["rows"] != count or report["deduplicated_rows"]:
                sys.exit(f"not every image was computed: {report}")
            peaks.append(fleet.peaks)
            sizes = (f"{fleet.peaks[part] / 1e6:.0f} MB" for part in MEASURED)
            rows.append([f"{count:,} images", f"{report['seconds']:.1f} s", *sizes])
    print_table(["job", "time", *MEASURED], rows)
    if grown := [part for part in MEASURED if peaks[-1][part] > SLACK * peaks[0][part] + SLACK_BYTES]:
        sys.exit(f"not flat: {', '.join(grown)}")


if __name__ == "__main__":
    main()
