"""Logs of Vortex's RTL and simulator, which carry their own inputs. See docs/bring-up/verifying.md."""
