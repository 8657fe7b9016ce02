"""Programs that use hotgraph. The benchmarks and the tests import the models among them."""
