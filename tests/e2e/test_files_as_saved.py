"""Settings, instructions and source files mean the same however an editor saved them."""

import pytest

from support.provider import Provider, call, say

SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_all_three_are_read_alike_and_an_edit_keeps_the_form(cli, saved):
    cli.workspace, cli.home = cli.workspace / "проект 日本語", cli.home / "Zoë's ρυθμίσεις"
    cli.home.mkdir(parents=True)
    cli.env["FC_AGENT_HOME"] = str(cli.home)
    (cli.home / "settings.json").write_bytes(
        saved('{\n  // Zoë\n  "mode": "danger",\n  "verify.enabled": false,\n  "temperature": 0.25\n}\n')
    )
    cli.write("AGENTS.md", saved("# Règles\nSoyez précis.\n"))
    source = cli.write("mes données/é.py", saved("x = 1\ny = 'café'\n"))
    name = "mes données/é.py"
    change = call("edit", file_path=name, old_string="1\ny = 'café'", new_string="2\ny = 'thé'")
    with Provider([say(call("read", file_path=name), change), "Done."]) as provider:
        assert cli.run(provider, "go").returncode == 0
    request = provider.requests[-1]
    assert request.json["temperature"] == 0.25
    assert "\n\n# Règles\nSoyez précis." in request.system
    assert "1\tx = 1\n2\ty = 'café'" in request.results[0]
    assert source.read_bytes() == saved("x = 2\ny = 'thé'\n")
