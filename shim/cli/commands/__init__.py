"""A command is a function in the module of its name, or in `listings`. `--help` imports them all, so each imports what
is slow only when it runs."""

SERVERS = ("run", "core", "admission", "provider")
LISTINGS = ("queues", "apps", "pods", "nodes", "devices", "groups")
# As `ykshim --help` lists them.
SECTIONS = {
    "Servers": SERVERS,
    "Inspecting a running scheduler": ("explain", "plan", *LISTINGS, "usage", "history", "audit", "dashboard"),
    "Configuration, checks and offline tools": ("doctor", "config", "simulate", "replay", "fsm"),
    "Trying it out": ("demo", "sandbox"),
}
