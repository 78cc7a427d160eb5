"""The steps that all stages share: record the attempt, read the inputs, check, and publish.

Start reading at `attempt.py`.
"""
