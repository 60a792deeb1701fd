/* SPDX-License-Identifier: GPL-2.0 */
#ifndef HAZARDS_MOUNTS_H
#define HAZARDS_MOUNTS_H

/* Filesystem images, and loop devices for them. */

/* The path of a file that was built beside this program. */
const char *built(const char *name);

/* Mount the file @image read-only on a new @folder, through a loop device that goes with it. */
void mount_loop(const char *image, const char *folder, const char *type, const char *options);

/* The same, writable. */
void mount_loop_writable(const char *image, const char *folder, const char *type);

#endif /* HAZARDS_MOUNTS_H */
