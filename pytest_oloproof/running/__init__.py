"""Getting each case its output and its judgments, ahead of the items where that is safe."""
