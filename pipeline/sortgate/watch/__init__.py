"""A local page on a workspace's log: how the gate is doing, and two queues in which people label."""
