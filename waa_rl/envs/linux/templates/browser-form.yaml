format: 1
app: browser
instruction:
  - Book the $seat seat to $city for $who, with $bags kg of luggage and a meal. Then download the ticket.
  - "Fill in the form and download the ticket: passenger $who, going to $city, $seat seat, $bags kg, meal included."
params:
  who: name
  a, b, c: city
  bags, other: 5..40
  city: {one_of: [$a, $b, $c]}
  seat: {one_of: [window, aisle]}
files:
  Documents/booking.html: |
    <title>Booking</title>
    <body style="font: 18px/2 sans-serif; margin: 1em 2em">
    <form onsubmit="review(); return false">
      <label>Passenger <input name="who" autocomplete="off"></label><br>
      <label>Destination
        <select name="city"><option><option>$a<option>$b<option>$c</select></label><br>
      <label>Luggage in kg <input name="bags" size="4" autocomplete="off"></label><br>
      <label><input type="radio" name="seat" value="window">window</label>
      <label><input type="radio" name="seat" value="aisle">aisle</label><br>
      <label><input type="checkbox" name="extra" value="meal">Meal</label>
      <label><input type="checkbox" name="extra" value="insurance">Insurance</label><br>
      <button>Book</button>
    </form>
    <a id="ticket" download="ticket.txt" hidden>Download the ticket</a>
    <script>
      function review() {
        ticket.href = "data:," + encodeURIComponent([...new FormData(document.forms[0]).values()].join(" "));
        ticket.hidden = false;
      }
    </script>
open: Documents/booking.html
check:
  Downloads/ticket.txt: {text: $who $city $bags $seat meal}
expert:
  - click: {role: entry, name: Passenger}
    why: I begin with the passenger's field.
  - type: $who
    why: The passenger is $who.
  - click: {role: combo box, name: Destination}
    why: The destination is chosen from a list.
  - click: $city
    why: The trip is to $city.
  - click: {role: entry, name: Luggage in kg}
    why: The next field is for the luggage.
  - type: $bags
    why: The luggage weighs $bags kg.
  - click: {role: radio button, name: $seat}
    why: The task asks for the $seat seat.
  - click: {role: check box, name: Meal}
    why: A meal is wanted, and insurance is not.
  - click: {role: button, name: Book}
    why: The form is complete, so I book.
  - click: {role: link, name: Download the ticket}
    why: A link to the ticket has appeared.
near_misses:
  - with: {bags: $other}
