"""Draws the HTML report from shardcheck's result JSON."""
