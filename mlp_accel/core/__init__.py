"""Specifications, validated data and initializers. This package imports no backend."""
