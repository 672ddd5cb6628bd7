"""MindCluster's recovery protocol, which TaskD, MindIO and our own `Client` speak.

The server sends signals to one client in the job's leader, and the client answers with reports.
"""
