import sys

import click

from mage_tui.cli.common import write


@click.command("doctor")
@click.option("--python", metavar="PATH", help="The interpreter to check. Default: the first `python` on PATH.")
@click.option("--calibrate", is_flag=True, help="Instead, measure and save the GPU's peak bandwidth and throughput.")
def command(python: str | None, calibrate: bool) -> int:
    """Check what works here, and say how to fix what does not. Exits with 1 if GPU kernels cannot be timed."""
    if calibrate:
        return _calibrate(python)
    from mage_tui.api.doctor import diagnose
    from mage_tui.text import printable

    failed = False
    for check in diagnose(python):
        failed |= check.verdict == "failed"
        subject = {"card": "GPU", "roofs": "peaks"}.get(check.subject, check.subject)
        write(f"{check.verdict:8} {subject:9} {printable(check.finding)}", sys.stdout)
        if check.fix:
            write(f"{'':18} {check.fix}", sys.stdout)
    return int(failed)


def _calibrate(python: str | None) -> int:
    from mage_tui import text
    from mage_tui.api.hardware import calibrate
    from mage_tui.report.text_table import Column, tabulate

    write("Measuring peaks, which loads the GPU fully for some seconds.", sys.stderr)
    results = calibrate(python)
    for result in results:
        rows = []
        for each in result.measurements:
            show = text.byte_rate if each.roof in ("DRAM", "L2") else text.flop_rate
            share = each.rate / each.nominal if each.rate and each.nominal else None
            remark = f"not saved: {each.problem}" if each.problem else each.way or ""
            rows.append(
                (each.roof, show(each.rate), show(each.nominal), text.percent(share, 0), text.printable(remark))
            )
        titles = ("PEAK", "MEASURED", (result.nominal_origin or "nominal").upper(), "SHARE", "BY")
        columns = [Column(title, [row[at] for row in rows], 0 < at < 4) for at, title in enumerate(titles)]
        lines = [result.gpu, *(tabulate(columns) if rows else ()), *result.notes]
        if result.path:
            lines.append(f"Sessions recorded from now on use these peaks. To discard them, delete {result.path}")
        write("\n".join(map(text.printable, lines)), sys.stdout)
    return int(any(result.path is None for result in results))
