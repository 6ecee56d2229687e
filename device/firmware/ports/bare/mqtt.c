#include "mqtt.h"

#include <string.h>

#include "board.h"
#include "edgefl.h"

enum { CONNECT = 0x10, CONNACK = 0x20, PUBLISH = 0x30, SUBSCRIBE = 0x82, SUBACK = 0x90, PINGREQ = 0xC0 };
enum { KEEPALIVE_SECONDS = 30, FIRST_WAIT = 200, CONNECT_WAIT = 3000, PING_AFTER = 2000, PING_WAIT = 4000 };

static const char *client, *filter;
static bool online, pinged;
static uint32_t deadline, last_sent;

static struct {
    enum { KIND, LENGTH, BODY } awaited;
    uint8_t kind, shift;
    uint32_t length, arrived;
    uint8_t body[2 + EDGEFL_MAX_TOPIC + EDGEFL_MAX_PAYLOAD];
} packet;

static void write_head(uint8_t kind, size_t length) {
    last_sent = board_milliseconds();
    board_write(&kind, 1);
    do {
        const uint8_t digit = (uint8_t)((length & 127) | (length > 127 ? 128 : 0));
        board_write(&digit, 1);
    } while (length >>= 7);
}

static void write_string(const char *text) {
    const size_t length = strlen(text);
    board_write((uint8_t[]){(uint8_t)(length >> 8), (uint8_t)length}, 2);
    board_write(text, length);
}

static void send_connect(void) {
    static const uint8_t CLEAN_SESSION[] = {0, 4, 'M', 'Q', 'T', 'T', 4, 2, 0, KEEPALIVE_SECONDS};
    online = false;
    packet.awaited = KIND;
    write_head(CONNECT, sizeof CLEAN_SESSION + 2 + strlen(client));
    board_write(CLEAN_SESSION, sizeof CLEAN_SESSION);
    write_string(client);
    deadline = board_milliseconds() + CONNECT_WAIT;
}

static void send_subscribe(void) {
    write_head(SUBSCRIBE, 5 + strlen(filter));
    board_write("\0\1", 2); /* the packet's id */
    write_string(filter);
    board_write("\0", 1); /* QoS */
}

void mqtt_start(const char *client_id, const char *subscription) {
    client = client_id;
    filter = subscription;
    deadline = board_milliseconds() + FIRST_WAIT; /* for the bridge to connect */
}

void mqtt_publish(const char *topic, const uint8_t *payload, size_t length) {
    if (!online) return;
    write_head(PUBLISH, 2 + strlen(topic) + length);
    write_string(topic);
    board_write(payload, length);
}

/* True when the byte ends a packet that fitted. */
static bool take(uint8_t byte) {
    if (packet.awaited == KIND) {
        packet.kind = byte;
        packet.length = packet.arrived = packet.shift = 0;
        packet.awaited = LENGTH;
        return false;
    }
    if (packet.awaited == LENGTH) {
        packet.length |= (uint32_t)(byte & 127) << packet.shift;
        if (byte & 128 && (packet.shift += 7) < 28) return false;
        packet.awaited = BODY;
    } else if (packet.arrived++ < sizeof packet.body) {
        packet.body[packet.arrived - 1] = byte;
    }
    if (packet.arrived < packet.length) return false;
    packet.awaited = KIND;
    return packet.length <= sizeof packet.body;
}

static mqtt_event on_packet(mqtt_message *message) {
    const uint8_t *body = packet.body;
    mqtt_event event = MQTT_NOTHING;
    if (!online && packet.kind == CONNACK && packet.length == 2) {
        if (body[1]) return MQTT_REFUSED;
        send_subscribe();
    } else if (!online && packet.kind == SUBACK && packet.length == 3) {
        if (body[2] & 128) return MQTT_REFUSED;
        online = true;
        event = MQTT_SUBSCRIBED;
    } else if ((packet.kind & ~1) == PUBLISH && packet.length >= 2) {
        const size_t start = 2 + ((size_t)body[0] << 8 | body[1]);
        if (start > packet.length) return MQTT_NOTHING;
        *message = (mqtt_message){(const char *)body + 2, body + start, start - 2, packet.length - start};
        event = MQTT_MESSAGE;
    }
    if (online) {
        pinged = false;
        deadline = board_milliseconds() + PING_AFTER;
    }
    return event;
}

mqtt_event mqtt_poll(mqtt_message *message) {
    mqtt_event event;
    for (uint8_t byte; board_read(&byte);)
        if (take(byte) && (event = on_packet(message))) return event;

    const uint32_t now = board_milliseconds();
    const bool overdue = (int32_t)(now - deadline) >= 0;
    if (overdue && (!online || pinged)) {
        send_connect();
    } else if (online && !pinged && (overdue || now - last_sent > 500 * KEEPALIVE_SECONDS)) {
        write_head(PINGREQ, 0);
        pinged = true;
        deadline = now + PING_WAIT;
    }
    return MQTT_NOTHING;
}
