"""Calendars to windows."""
