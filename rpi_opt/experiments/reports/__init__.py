"""Metrics, tables and figures of a sweep's runs."""
