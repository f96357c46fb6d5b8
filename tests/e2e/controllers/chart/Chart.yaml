apiVersion: v2
name: notes
description: A server that adds a word to a file on its volume each time it starts
version: 1.0.0
