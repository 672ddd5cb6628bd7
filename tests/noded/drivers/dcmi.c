/* Two cards of two chips, with physical ids 4 to 7. With the knob `v2`, two Ascend 950s. */
#include "knobs.h"

#define PHYSICAL(card, chip) (4 + 2 * ((card) - 10) + (chip))

/* A call about a card that has dropped retries inside the driver. Each such call is counted. */
static void block_while(const char *name, int id) {
    if (!knob(name, id, 0)) return;
    char path[4096];
    FILE *calls = fopen(knob_path(path, "blocked", id), "a");
    fputc('x', calls);
    fclose(calls);
    while (knob(name, id, 0)) usleep(10000);
}

static int health_of(int id, unsigned *health) {
    block_while("hang", id);
    *health = knob("health", id, 0);
    return knob("status", id, 0);
}

static int codes_of(int id, int *count, unsigned *codes) {
    block_while("codes_hang", id);
    codes[0] = knob("code", id, 0);
    *count = knob("count", id, codes[0] != 0);
    return knob("codes_status", id, 0);
}

int dcmi_init(void) { return knob("v2", 0, 0) ? -8255 : 0; }

int dcmi_get_card_list(int *count, int *cards, int length) {
    if (length < 2) return -8001;
    cards[0] = 10, cards[1] = 11;
    *count = knob("cards", 0, 2);
    return 0;
}

int dcmi_get_device_num_in_card(int card, int *count) {
    block_while("card_hang", card);
    *count = 2;
    return knob("card_status", card, 0);
}

int dcmi_get_device_logic_id(int *logical, int card, int chip) {
    *logical = PHYSICAL(card, chip) - 4;
    return knob("id_status", PHYSICAL(card, chip), 0);
}

int dcmi_get_device_phyid_from_logicid(unsigned logical, unsigned *physical) {
    *physical = logical + 4;
    return 0;
}

int dcmi_get_device_chip_info(int card, int chip, char *info) {
    block_while("info_hang", PHYSICAL(card, chip));
    strcpy(info, "Ascend");
    strcpy(info + 32, "910B3");
    return 0;
}

int dcmi_get_device_health(int card, int chip, unsigned *health) {
    return health_of(PHYSICAL(card, chip), health);
}

int dcmi_get_device_errorcode_v2(int card, int chip, int *count, unsigned *codes, unsigned length) {
    return codes_of(PHYSICAL(card, chip), count, codes);
}

int dcmi_get_device_network_health(int card, int chip, int *result) {
    block_while("network_hang", PHYSICAL(card, chip));
    *result = knob("network", PHYSICAL(card, chip), 6);
    return knob("network_status", PHYSICAL(card, chip), 0);
}

int dcmiv2_init(void) { return 0; }

int dcmiv2_get_device_list(int *ids, int *count, int length) {
    ids[0] = 0, ids[1] = 1, *count = 2;
    return 0;
}

int dcmiv2_get_device_health(int id, unsigned *health) { return health_of(id, health); }

int dcmiv2_get_device_error_code_list(int id, int *count, unsigned *codes, unsigned length) {
    return codes_of(id, count, codes);
}
