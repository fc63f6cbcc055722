"""Judging one output. Each evaluator is a small class; heavy ones load on use."""
