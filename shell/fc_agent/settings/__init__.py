"""Settings: their files, their layers and their meaning. Private: import from `fc_agent`.

`sources.load_standing` reads each file and variable into a `Layer`, and holds back what lacks trust. The result is the
`Standing`: the settings that stand before a run adds its own. `layers.merge` checks the layers and combines them into
`Settings`, which hold the shell's `Options` and the configured policies.
"""
