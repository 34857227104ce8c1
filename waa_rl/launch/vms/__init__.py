"""Starting and stopping the containers that hold Windows VMs, on this machine or over SSH."""
