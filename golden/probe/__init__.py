"""Running generated vectors through a real GPU's registers. See docs/probe.md."""
