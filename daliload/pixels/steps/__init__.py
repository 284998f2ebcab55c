"""The built-in steps. Each is one kernel for both devices, written as `pixels/team.py` says."""
