"""Backbones, their weights and their input conventions."""
