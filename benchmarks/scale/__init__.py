"""One broker with many hosts and a long queue, and its quality at full load: python -m benchmarks.scale"""
