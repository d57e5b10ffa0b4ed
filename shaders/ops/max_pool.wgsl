// Max-pooling with any window. A winner is the tap that held the maximum, the first in a tie.
{% include "schedules/each.wgsl" %}
{% include "common/window.wgsl" %}
{% include "common/rule.wgsl" %}

{{ bind.winners }} winners: array<Words>;

{% if "output" in bind %}
{{ bind.input }} input: array<Values>;

fn work(image: u32, element: u32) {
    let point = point_at(element / CHANNELS, OUT_WIDTH);
    var largest = Values(-3.4028234e38);
    var winner = Words(ABSENT);
    for (var tap = 0u; tap < TAPS; tap++) {
        let pixel = pixel_under(point, tap);
        if pixel != ABSENT {
            let value = input[((slot(image) * IN_PIXELS + pixel) * CHANNELS + element % CHANNELS) / WIDTH];
            winner = select(winner, Words(tap), value > largest);
            largest = select(largest, value, value > largest);
        }
    }
    winners[own_index(image, element)] = winner;
    emit(image, element, largest, Words());
}
{% else %}
{{ bind.output_gradient }} output_gradient: array<Values>;

// Each input gathers from the windows that it won, so overlapping windows need no atomics.
fn work(image: u32, element: u32) {
    let point = point_at(element / CHANNELS, IN_WIDTH);
    var sum = Values();
    for (var n = 0u; n < REACHING_TAPS; n++) {
        let reach = reaching_tap(point, n);
        let tap = reach.x;
        let pixel = reach.y;
        if pixel != ABSENT {
            let index = ((slot(image) * OUT_PIXELS + pixel) * CHANNELS + element % CHANNELS) / WIDTH;
            sum += select(Values(), output_gradient[index], winners[index] == Words(tap));
        }
    }
    send_back(image, element, sum);
}
{% endif %}
