"""The admission webhook: routes pods to the scheduler, vouches for their users and guards the queue document."""
