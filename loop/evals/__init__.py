"""Runs eval suites in apastra's promptops format, and gates a run against its baseline."""
