"""Where packets and bytes come from: files, interfaces and relays."""
