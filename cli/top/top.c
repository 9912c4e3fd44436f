/* vramlet top: its options, its keys and its loop. */
#include "cli.h"
#include "own_jobs.h"
#include "top/actions.h"
#include "top/screen_line.h"
#include "top/view.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/text.h"

#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define MESSAGE_NS (5 * SECOND)
#define ESCAPE_DELAY_MS 50
#define CONTROL(letter) ((letter) & 0x1f)

static const char usage[] =
    "Usage: vramlet top [--gpu ID] [--interval TIME]\n"
    "Shows each device, its holders, its queue and its recent history, live in a terminal.\n"
    "\n"
    "  --gpu ID         only this device: an index, a UUID or its start, or host:SIZE\n"
    "                   (default: VRAMLET_DEVICE, else all)\n"
    "  --interval TIME  between two looks (default: 1s)\n"
    "\n"
    "Keys: up and down choose a job; c cancels it, p parks it and w wakes it; s sorts, r reverses\n"
    "and q quits.\n";

typedef struct top {
    const char *selector;
    view view;
    actions actions;
    bool is_done;
} top;

static vrl_status read_report(top *self)
{
    view *shown = &self->view;
    json_t *report;
    vrl_status status = report_watch(self->selector, &report);
    if (status == VRL_OK) {
        own_jobs_add_to(report, self->selector);
        report_sort_by_index(report);
        report_history_add(&shown->history, shown->report, report);
        status = rows_fill(&shown->rows, report) ? VRL_OK : FAIL_HOST_OOM();
        json_decref(shown->report);
        shown->report = report;
    }
    text_copy(shown->failure, sizeof shown->failure, status == VRL_OK ? "" : vrl_error_message());
    return status;
}

static long steps_of(int key, size_t row_count)
{
    switch (key) {
    case KEY_UP:
    case 'k':
        return -1;
    case KEY_DOWN:
    case 'j':
        return 1;
    case KEY_PPAGE:
        return -LINES / 2;
    case KEY_NPAGE:
        return LINES / 2;
    case KEY_HOME:
        return -(long)row_count;
    case KEY_END:
        return (long)row_count;
    default:
        return 0;
    }
}

static void handle_key(top *self, int key)
{
    rows *list = &self->view.rows;
    if (key == KEY_RESIZE)
        return;
    self->view.message[0] = '\0';
    if (self->view.cancel_id) {
        actions_take_answer(&self->actions, key);
    } else if (key == 'q') {
        self->is_done = true;
    } else if (key == 'c') {
        actions_ask_to_cancel(&self->actions);
    } else if (key == 'p' || key == 'w') {
        actions_park_or_wake(&self->actions, key == 'p' ? VERB_PARK : VERB_WAKE);
    } else if (key == 's' || key == 'r') {
        list->key = (list->key + (key == 's')) % SORT_KEY_COUNT;
        list->is_reversed = key == 'r' && !list->is_reversed;
        rows_fill(list, self->view.report);
    } else if (key == CONTROL('L')) {
        clearok(curscr, true);
    } else {
        rows_move_selection(list, steps_of(key, list->all.count));
    }
}

static void wait_for_input(top *self, uint64_t timeout_ns)
{
    struct pollfd sources[1 + MAX_JOB_ACTIONS] = {{STDIN_FILENO, POLLIN, 0}};
    for (size_t i = 0; i < self->actions.count; i++)
        sources[1 + i] = (struct pollfd){self->actions.items[i].fd, POLLIN, 0};
    struct timespec timeout = clock_timespec(timeout_ns);
    ppoll(sources, 1 + self->actions.count, &timeout, NULL);
    for (size_t i = self->actions.count; i > 0; i--)
        if (sources[i].revents)
            actions_hear_from(&self->actions, &self->actions.items[i - 1]);
    /* Under nohup no signal says that the terminal has gone. */
    self->is_done = sources[0].revents & (POLLHUP | POLLERR | POLLNVAL);
    for (int key; !self->is_done && (key = getch()) != ERR;)
        handle_key(self, key);
}

static void watch(top *self)
{
    uint64_t due_ns = clock_now_ns() + self->view.interval_ns;
    while (!self->is_done) {
        view_draw(&self->view);
        /* At least once a second, for the clock and for a resize that came just before the wait. */
        wait_for_input(self, min_u64(sub_or_zero(due_ns, clock_now_ns()), SECOND));
        if (clock_now_ns() >= due_ns) {
            read_report(self);
            due_ns = clock_now_ns() + self->view.interval_ns;
        }
        if (!self->view.cancel_id && clock_now_ns() - self->view.message_ns > MESSAGE_NS)
            self->view.message[0] = '\0';
    }
}

static vrl_status watch_on_terminal(top *self)
{
    const char *name = getenv("TERM");
    setlocale(LC_CTYPE, "");
    SCREEN *screen = newterm(NULL, stdout, stdin);
    bool can_draw = screen && tigetstr("cup");
    if (can_draw) {
        colors_init();
        cbreak();
        noecho();
        curs_set(0);
        keypad(stdscr, true);
        nodelay(stdscr, true);
        set_escdelay(ESCAPE_DELAY_MS);
        watch(self);
    }
    if (screen) {
        endwin();
        delscreen(screen);
    }
    return can_draw ? VRL_OK
                    : FAIL(VRL_E_UNSUPPORTED,
                           "cannot draw on a terminal of the type \"%.64s\"; try TERM=xterm, or "
                           "vramlet status",
                           name ? name : "");
}

int command_top(int argc, char **argv)
{
    static const struct option options[] = {{"gpu", required_argument, NULL, 'g'},
                                            {"interval", required_argument, NULL, 'i'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    static top self;
    view *shown = &self.view;
    self.actions.view = shown;
    shown->interval_ns = SECOND;
    shown->table = (table){.rows = &shown->rows, .history = &shown->history};
    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        if (option == 'g')
            self.selector = optarg;
        else if (option != 'i' ||
                 !read_time_option("--interval", 100 * MILLISECOND, HOUR, &shown->interval_ns))
            return option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
    }
    if (has_stray_argument(argc, argv))
        return EXIT_USAGE;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
        say("top needs a terminal; in a pipe or a script, use vramlet status");
        return EXIT_FAILURE;
    }
    self.selector = device_selector(self.selector);
    bool has_run = read_report(&self) == VRL_OK && watch_on_terminal(&self) == VRL_OK;
    json_decref(shown->report);
    free(shown->rows.all.items);
    return has_run ? EXIT_SUCCESS : say_error(EXIT_FAILURE);
}
