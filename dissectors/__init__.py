"""Bytes in; frames, trees and findings out. Nothing here touches a file, a socket or a terminal."""
