"""Teach an inspector flawless fabric alone, and see which of the other fabrics it fails, and where."""

import argparse
import sys
import warnings
from pathlib import Path

from fewclip.cli import terminal
from fewclip.demo.example_set import example_photos
from fewclip.runtime import FewclipError, Inspector

TAUGHT, TESTED, REJECT = 24, 20, 0.1  # good photos, and test photos of each kind


def inspect(encoder, folder):
    (_, flawless), *defects = example_photos().items()
    kinds = {Inspector.GOOD: flawless[TAUGHT:], **dict(defects)}
    tests = [(path, label) for label, paths in kinds.items() for path in paths[:TESTED]]
    with terminal.progress_bars() as progress:
        inspector = Inspector(encoder, REJECT).fit(flawless[:TAUGHT], progress=progress)
        report = inspector.evaluate(*zip(*tests, strict=True), progress=progress)
    inspector.save(folder / "bundle", slim=True, force=True)
    (folder / "report.html").write_text(report.html(), "utf-8")
    photo = defects[0][1][0]
    inspector.predict(photo).draw(photo).save(folder / "heatmap.png")

    terminal.show(f"An inspector, taught {TAUGHT} flawless fabrics and no defect, at reject={REJECT}")
    terminal.show()
    rows = [(name, d.count, f"{d.caught:.0%}", f"{d.auroc:.1%}") for name, d in report.defects.items()]
    rows.append(("flawless fabric", report.good, f"{report.false_rejects:.0%}", ""))
    terminal.show_table(("test photos", "count", "failed", "AUROC"), rows)
    terminal.show()
    terminal.show(f"Saved bundle, heatmap.png and report.html in {folder}, in place of the last run's.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", type=Path)
    parser.add_argument("folder", type=Path, help="where to save the inspector, a heat map and a report")
    arguments = parser.parse_args()
    warnings.showwarning = terminal.warning_printer()
    try:
        inspect(arguments.encoder, arguments.folder)
    except FewclipError as error:
        sys.exit(terminal.plain(f"error: {error}"))


if __name__ == "__main__":
    main()
