"""Unattended episodes on a Go2, real or emulated."""
