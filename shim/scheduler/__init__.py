"""The running scheduler: informers, cache, link, core and HTTP port, started and stopped together."""
