"""A full-screen text box, and a guest that runs commands as WAA's does. Run under Xvfb.

Reads one JSON command a line, and answers each with the events that the window received, its text and the pointer.
"""

import json
import sys
import threading
import time
import tkinter

import pyautogui

pyautogui.PAUSE = 0
root = tkinter.Tk()
root.geometry("{}x{}+0+0".format(*pyautogui.size()))
box = tkinter.Text(root, borderwidth=0, highlightthickness=0)
box.pack(fill="both", expand=True)
box.focus_force()
events = []


def note(kind):
    return lambda e: events.append(
        {"kind": kind, "button": e.num, "key": e.keysym, "at": [e.x_root, e.y_root], "state": e.state}
    )


for sequence, kind in {
    "ButtonPress": "down",
    "Double-1": "double",
    "ButtonRelease": "up",
    "B1-Motion": "drag",
    "KeyPress": "key",
}.items():
    box.bind(f"<{sequence}>", note(kind))


def serve():
    for line in sys.stdin:
        events.clear()
        box.delete("1.0", "end")
        try:
            exec(json.loads(line), {})
            error = None
        except Exception as caught:
            error = repr(caught)
        seen = -1
        while seen != len(events):
            seen = len(events)
            time.sleep(0.6)  # also longer than a double click, so that commands do not merge into one
        reply = {"error": error, "events": events, "text": box.get("1.0", "end-1c"), "pointer": pyautogui.position()}
        print("reply", json.dumps(reply), flush=True)
    root.quit()


root.after(500, threading.Thread(target=serve, daemon=True).start)
root.mainloop()
