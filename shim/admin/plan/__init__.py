"""The shim's part of a plan, and its route."""
