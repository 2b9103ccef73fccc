"""Time and memory of `softabsa import` on large files."""

import csv
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import cycle, islice
from pathlib import Path
from uuid import NAMESPACE_URL, uuid5

from benchmarks.data import read_reviews
from benchmarks.product import print_table, run_softabsa
from softabsa.app.workspace import Workspace

N_ROWS = 1_000_000
SCRAPER_HEADER = "app_id reviewId userName userImage content score thumbsUpCount at appVersion"


def write_export(path: Path, n_rows: int, *, has_ids: bool) -> None:
    """Write a CSV of `n_rows` real texts, cycled with new times.

    With `has_ids` it has the layout of google-play-scraper, otherwise that of a spreadsheet.
    """
    reviews = read_reviews("world.csv.gz")[["app_id", "text", "stars"]].itertuples(index=False)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(SCRAPER_HEADER.split() if has_ids else ["App", "Review", "Rating", "Date"])
        for index, (app_id, text, stars) in enumerate(islice(cycle(reviews), n_rows)):
            reviewed_at = datetime(2019, 1, 1) + timedelta(seconds=151 * index)
            if has_ids:
                author = ["A Reviewer", f"https://example.com/avatars/{index:060}"]
                review_id = uuid5(NAMESPACE_URL, str(index))
                writer.writerow(
                    [app_id, review_id, *author, text, stars, index % 7, reviewed_at, "5.10.1"]
                )
            else:
                writer.writerow([app_id, text, stars, f"{reviewed_at:%d/%m/%Y %H:%M}"])


def time_imports(directory: Path, n_rows: int) -> Iterator[dict[str, object]]:
    """Run three imports in `directory`, and yield a table row with each one's resource usage."""
    path = directory / "reviews.csv"
    # The third import reuses the second's workspace, so its rows are matched by content.
    for label, size, has_ids, workspace_name in (
        ("Scraper's CSV", n_rows // 4, True, "quarter"),
        ("Scraper's CSV", n_rows, True, "scraped"),
        ("The same reviews again, without ids, day-first dates", n_rows, False, "scraped"),
    ):
        write_export(path, size, has_ids=has_ids)
        usage = run_softabsa(directory / workspace_name, "import", path)
        yield {
            "File": label,
            "Rows": f"{size:,}",
            "Seconds": usage.seconds,
            "CPU seconds": usage.cpu_seconds,
            "Peak GB": usage.peak_gb,
            "Warehouse MB": Workspace(directory / workspace_name).warehouse_file.stat().st_size
            / 1e6,
        }


def measure_importing(work_directory: Path) -> None:
    """Print the time, peak memory and warehouse size of each import."""
    work_directory.mkdir(parents=True, exist_ok=True)
    print_table("Importing", time_imports(work_directory, N_ROWS))
