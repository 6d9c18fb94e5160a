"""`fc-agent doctor`."""

from typing import Any

import click

from fc_agent.cli.options import json_option, setting_options, take_settings, workspace_option
from fc_agent.views.printing import STDOUT, json_line, print_text, write


@click.command()
@setting_options
@workspace_option
@json_option
@click.option("--live", is_flag=True, help="Also try a real tool call and the cache, for about 10,000 tokens.")
def doctor(cwd: str, as_json: bool, live: bool, **given: Any) -> int:
    """Check the settings, the key, the endpoint and the tools. Spends no tokens without --live."""
    import os

    import trio
    from attrs import asdict

    from fc_agent.cli.doctor_checks import examine

    findings = trio.run(examine, take_settings(given), cwd, dict(os.environ), live)
    is_healthy = all(each.status != "fail" for each in findings.values())
    if as_json:
        checks = [{"name": name, **asdict(each)} for name, each in findings.items()]
        write(STDOUT, json_line({"ok": is_healthy, "checks": checks}, indent=True))
    else:
        for name, each in findings.items():
            print_text(f"{each.status:<5} {name:<10} {each.detail}".replace("\n", "\n" + " " * 17))
    return 0 if is_healthy else 1
