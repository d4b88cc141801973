// A peer on Cyclone DDS's C API, with types that its IDL compiler generates. It uses only the loopback interface.
//   cyclone_peer DOMAIN deploy   releases the built-in controller, commands motor 4, and prints a state
//   cyclone_peer DOMAIN listen   prints each command whose kp differs from the previous one
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dds/dds.h"
#include "unitree.h"

#define TYPE(package, name) package##_msg_dds__##name##_
#define TOPIC(package, name, topic) \
  dds_create_topic(participant, &package##_msg_dds__##name##__desc, topic, NULL, NULL)
#define CRC(message) compute_crc((uint32_t *)&(message), sizeof(message) / 4 - 1)

static const char *CONFIG =
    "<General><Interfaces><NetworkInterface address=\"127.0.0.1\"/></Interfaces>"
    "<AllowMulticast>false</AllowMulticast></General>"
    "<Discovery><ParticipantIndex>auto</ParticipantIndex><Peers><Peer Address=\"127.0.0.1\"/></Peers></Discovery>";
static dds_entity_t participant;

static uint32_t compute_crc(const uint32_t *words, size_t count) {
  uint32_t crc = 0xFFFFFFFF;
  for (size_t index = 0; index < count; index++) {
    crc ^= words[index];
    for (int bit = 0; bit < 32; bit++) crc = (crc << 1) ^ (crc >> 31 ? 0x04C11DB7 : 0);
  }
  return crc;
}

static int take_sample(dds_entity_t reader, void *sample) {
  dds_sample_info_t info;
  return dds_take(reader, &sample, &info, 1, 1) == 1 && info.valid_data;
}

static void call_motion_switcher(dds_entity_t writer, dds_entity_t reader, int64_t id, int64_t api_id) {
  TYPE(unitree_api, Request) request = {.header.identity = {id, api_id}, .parameter = "{}"};
  TYPE(unitree_api, Response) response = {0};
  do {
    dds_write(writer, &request);
    dds_sleepfor(DDS_MSECS(20));
  } while (!take_sample(reader, &response) || response.header.identity.id != id);
  printf("%d %s\n", response.header.status.code, response.data);
}

static void run_deploy(void) {
  dds_entity_t requests =
      dds_create_writer(participant, TOPIC(unitree_api, Request, "rt/api/motion_switcher/request"), NULL, NULL);
  dds_entity_t responses =
      dds_create_reader(participant, TOPIC(unitree_api, Response, "rt/api/motion_switcher/response"), NULL, NULL);
  dds_entity_t commands = dds_create_writer(participant, TOPIC(unitree_go, LowCmd, "rt/lowcmd"), NULL, NULL);
  dds_entity_t states = dds_create_reader(participant, TOPIC(unitree_go, LowState, "rt/lowstate"), NULL, NULL);
  call_motion_switcher(requests, responses, 1, 1001);
  call_motion_switcher(requests, responses, 2, 1003);
  call_motion_switcher(requests, responses, 3, 1001);

  static TYPE(unitree_go, LowCmd) command = {.head = {0xFE, 0xEF}, .level_flag = 0xFF};  // static: zero padding
  static TYPE(unitree_go, LowState) state;
  for (int motor = 0; motor < 20; motor++) {
    command.motor_cmd[motor].mode = 1;
    command.motor_cmd[motor].q = 2.146e9f;
    command.motor_cmd[motor].dq = 16000;
  }
  command.motor_cmd[4].q = -1.25f, command.motor_cmd[4].dq = 0;
  command.motor_cmd[4].kp = 60, command.motor_cmd[4].kd = 3;
  command.crc = CRC(command);
  do {
    dds_write(commands, &command);
    dds_sleepfor(DDS_MSECS(2));
  } while (!take_sample(states, &state) || fabsf(state.motor_state[4].q + 1.25f) > 0.05f);
  printf("%d %f %f %f %d %d %f\n", state.crc == CRC(state), state.motor_state[4].q, state.imu_state.quaternion[0],
         state.imu_state.accelerometer[2], state.motor_state[11].temperature, state.bms_state.soc, state.power_v);
}

static void run_listen(void) {
  dds_entity_t commands = dds_create_reader(participant, TOPIC(unitree_go, LowCmd, "rt/lowcmd"), NULL, NULL);
  static TYPE(unitree_go, LowCmd) command;
  for (float kp = -1;; dds_sleepfor(DDS_MSECS(2))) {
    if (!take_sample(commands, &command) || command.motor_cmd[11].kp == kp) continue;
    kp = command.motor_cmd[11].kp;
    printf("%d %02X%02X%02X %d %g %g %g %g\n", command.crc == CRC(command), command.head[0], command.head[1],
           command.level_flag, command.motor_cmd[0].mode, kp, command.motor_cmd[11].kd, command.motor_cmd[12].q,
           command.motor_cmd[19].dq);
  }
}

int main(int argc, char **argv) {
  int domain = argc == 3 ? atoi(argv[1]) : 0;
  if (domain < 1 || dds_create_domain(domain, CONFIG) < 0) return 2;
  participant = dds_create_participant(domain, NULL, NULL);
  setvbuf(stdout, NULL, _IOLBF, 0);
  strcmp(argv[2], "deploy") ? run_listen() : run_deploy();
  return dds_delete(participant) < 0;
}
