/* As little of MQTT 3.1.1 as a device needs: one subscription and QoS 0, over the board's UART.
 *
 * The far end of the UART is a transparent bridge to the broker, which reconnects by itself and does not say so. The
 * client notices by the silence, and starts again. */
#ifndef MQTT_H
#define MQTT_H

#include <stddef.h>
#include <stdint.h>

typedef enum { MQTT_NOTHING, MQTT_SUBSCRIBED, MQTT_MESSAGE, MQTT_REFUSED } mqtt_event;

typedef struct {
    const char *topic;
    const uint8_t *payload;
    size_t topic_length, length;
} mqtt_message;

/* Both strings must stay where they are. */
void mqtt_start(const char *client_id, const char *subscription);
/* Keep the connection up, and read as far as the next event. A message lasts until the next call. */
mqtt_event mqtt_poll(mqtt_message *message);
/* Dropped while there is no connection. */
void mqtt_publish(const char *topic, const uint8_t *payload, size_t length);

#endif
