"""The values of the built-in kinds of parameter. Changing a list changes every variant that draws from it."""

_WORDS = """
acorn agenda album almond anchor apron archive arrow atlas autumn badge bakery balcony bamboo banner barrel basket
beacon bicycle biscuit blanket blossom border bottle bracket breeze bridge brochure bucket budget butter cabin cactus
camera candle canvas canyon carpet castle catalog cellar chapter cherry chimney circus clover cobalt coffee comet
compass contract copper coral cottage cotton crayon cricket crystal curtain dolphin domino dragon drawer eagle eclipse
elbow engine envelope estimate fabric falcon feather ferry festival fiddle forecast forest fossil fountain galaxy garden
garlic ginger glacier granite guitar hammer harbor harvest hazel helmet honey horizon invoice island ivory jacket
jasmine journal jungle kettle kitchen ladder lagoon lantern ledger lemon library lizard lobster magnet mango maple
marble market meadow melon memo mirror mosaic muffin museum napkin needle noodle nutmeg oasis ocean olive orbit orchard
otter oyster paddle palace panda parcel parrot payroll peanut pebble pencil penguin pepper piano picnic pillow pilot
planet pocket poster prairie pretzel pumpkin puzzle quartz rabbit radish raven receipt recipe ribbon river rocket roster
saddle salmon sandal satchel schedule shadow shovel silver sketch spinach spruce squirrel statue summit survey teapot
temple thimble thunder ticket timber tomato tractor trumpet tulip tunnel turtle umbrella valley velvet village violin
voyage waffle wagon walnut walrus whistle willow winter wizard yogurt zebra zipper
"""
_NAMES = """
Aaron Abena Adrian Aisha Alice Amara Andrei Anika Arjun Astrid Bianca Boris Bruno Camila Carlos Chloe Daniel Dmitri
Elena Emeka Esther Farid Fatima Felix Fiona Gabriel Giulia Grace Hannah Hassan Henrik Hiroshi Hugo Imani Ingrid Isaac
Ivan Jamal Javier Jonas Karim Keiko Kofi Laura Leila Liam Lucia Magnus Marco Mateo Meera Miguel Nadia Naomi Nikolai Noah
Olga Omar Oscar Pablo Petra Priya Quentin Rafael Ravi Rosa Samuel Sanjay Sofia Stefan Tariq Tessa Tomas Ursula Victor
Wanda Xavier Yara Yusuf Zainab
"""
_CITIES = """
Accra Amsterdam Ankara Athens Auckland Bangkok Barcelona Beijing Belgrade Berlin Bogota Boston Brisbane Brussels
Budapest Cairo Calgary Chicago Copenhagen Dakar Delhi Denver Dublin Edinburgh Geneva Hamburg Hanoi Havana Helsinki
Houston Istanbul Jakarta Kampala Kyoto Lagos Lisbon London Madrid Manila Melbourne Montreal Mumbai Munich Nairobi Naples
Osaka Oslo Ottawa Paris Perth Prague Quito Riga Santiago Seattle Seoul Stockholm Sydney Taipei Tokyo Toronto Tunis
Vienna Warsaw
"""
_VERBS = ("Bring", "Check", "Collect", "Deliver", "Find", "Label", "Order", "Return", "Review", "Send")
_THINGS = ("boxes", "chairs", "forms", "keys", "letters", "maps", "parts", "photos", "samples", "tools")
_TIMES = ("today", "tomorrow", "this week", "before noon", "after lunch", "by the weekend", "next month", "tonight")

KINDS = {
    "word": _WORDS.split(),
    "name": _NAMES.split(),
    "city": _CITIES.split(),
    "sentence": [f"{verb} the {things} {time}." for verb in _VERBS for things in _THINGS for time in _TIMES],
}
