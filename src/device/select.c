/* From what a user typed to open devices. */
#include "device/device.h"

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/cards.h"
#include "device/host/host.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SELECTOR_BYTES 1024

const char *device_selector(const char *selector)
{
    if (selector)
        return selector;
    const char *from_environment = secure_getenv("VRAMLET_DEVICE");
    return from_environment && *from_environment ? from_environment : "any";
}

bool device_selector_is_any(const char *selector)
{
    return strcasecmp(selector, "any") == 0;
}

static vrl_status explain_no_gpu(vrl_status status)
{
    if (status != VRL_E_NO_DEVICE)
        return status;
    return FAIL(status,
                "no GPU was found (%s). To use ordinary RAM as the device, pass --gpu host:8G or "
                "set VRAMLET_DEVICE=host:8G",
                vrl_error_message());
}

static vrl_status open_card(const card *found, device_list *out)
{
    for (size_t i = 0; i < out->count; i++)
        if (strcmp(out->items[i]->uuid, found->uuid) == 0)
            return FAIL(VRL_E_INVALID, "%s is named twice", found->uuid);
    vrl_device *device;
    vrl_status status = cuda_device_open(found, &device);
    return status == VRL_OK ? device_list_add(out, device) : status;
}

static vrl_status open_all(const card_list *cards, device_list *out)
{
    vrl_status status = VRL_OK;
    for (size_t i = 0; i < cards->count && status == VRL_OK; i++)
        status = open_card(&cards->items[i], out);
    return status;
}

static vrl_status open_named(const char *selector, const card_list *cards, device_list *out)
{
    char names[SELECTOR_BYTES];
    text_copy(names, sizeof names, selector);
    vrl_status status = VRL_OK;
    for (char *rest = names; rest && status == VRL_OK;) {
        const card *found;
        status = cards_find(cards, text_trim(strsep(&rest, ",")), &found);
        if (status == VRL_OK)
            status = open_card(found, out);
    }
    return status;
}

static vrl_status select_cards(const char *selector, bool in_cuda_order, device_list *out)
{
    bool is_any = device_selector_is_any(selector);
    if (!is_any && selector[strspn(selector, "0123456789abcdefABCDEFGPUgpu-, ")])
        return FAIL(VRL_E_INVALID,
                    "\"%.64s\" is not a device: use an index, a UUID or its start, \"any\" or "
                    "\"host:8G\"",
                    selector);
    card_list cards;
    vrl_status status =
        explain_no_gpu(cards_visible(is_any ? in_cuda_order : cards_has_index(selector), &cards));
    if (status != VRL_OK)
        return status;
    status = is_any ? open_all(&cards, out) : open_named(selector, &cards, out);
    free(cards.items);
    return status;
}

static vrl_status select_host(const char *after_prefix, device_list *out)
{
    if (*after_prefix != ':')
        return FAIL(VRL_E_INVALID, "the host device needs a size, as in host:8G");
    uint64_t bytes;
    vrl_status status = vrl_size_parse(after_prefix + 1, 0, &bytes);
    if (status != VRL_OK)
        return FAIL(status, "the host device: %s", vrl_error_message());
    vrl_device *device;
    status = host_device_open(bytes, &device);
    return status == VRL_OK ? device_list_add(out, device) : status;
}

vrl_status device_select(const char *selector, bool in_cuda_order, device_list *out)
{
    static const char host_prefix[] = "host";
    *out = (device_list){0};
    if (strlen(selector) >= SELECTOR_BYTES)
        return FAIL(VRL_E_INVALID, "the device's name is over %d bytes long", SELECTOR_BYTES - 1);
    vrl_status status = strncasecmp(selector, host_prefix, strlen(host_prefix)) == 0
                            ? select_host(selector + strlen(host_prefix), out)
                            : select_cards(selector, in_cuda_order, out);
    if (status != VRL_OK)
        device_list_close(out);
    return status;
}

vrl_status device_list_cards(device_list *out)
{
    *out = (device_list){0};
    card_list cards;
    vrl_status status = explain_no_gpu(cards_all(&cards));
    if (status != VRL_OK)
        return status;
    status = open_all(&cards, out);
    free(cards.items);
    if (status != VRL_OK)
        device_list_close(out);
    return status;
}
