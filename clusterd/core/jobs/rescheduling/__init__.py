"""Replacing pods: which are faulty, which must go with them, and whether the job may."""
