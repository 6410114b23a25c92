"""Exact rewrites of observed terms that make them cheaper to evaluate."""
