<!-- Unitree Go1. Masses, inertias, joint ranges and collision shapes: MuJoCo Menagerie's model (BSD-3-Clause).
     Axes: x forward, y left, z up. The "look" geoms are for pictures: they have no mass and touch nothing. -->
<mujoco model="go1">
  <compiler angle="radian"/>

  <asset>
    <material name="shell" rgba="0.48 0.5 0.54 1" specular="0.4" shininess="0.5"/>
    <material name="rubber" rgba="0.09 0.09 0.1 1" specular="0.1"/>
    <material name="lamp" rgba="0.2 0.75 1 1" emission="0.8"/>
  </asset>

  <default>
    <joint armature="0.01" frictionloss="0.2"/>
    <default class="roll">
      <joint axis="1 0 0" range="-0.863 0.863" actuatorfrcrange="-23.7 23.7"/>
    </default>
    <default class="pitch">
      <joint axis="0 1 0" range="-0.686 4.501" actuatorfrcrange="-23.7 23.7"/>
    </default>
    <default class="knee">
      <joint axis="0 1 0" range="-2.818 -0.888" actuatorfrcrange="-35.55 35.55"/>
    </default>
    <default class="solid">
      <geom group="3" condim="1" margin="0.001"/>
      <default class="sole">
        <geom type="sphere" size="0.023" pos="0 0 -0.213" solimp="0.015 1 0.023" condim="6" friction="1 0.02 0.01"/>
      </default>
      <default class="motor">
        <geom type="cylinder" size="0.046 0.02" zaxis="0 -1 0"/>
      </default>
      <default class="thigh_back">
        <geom type="capsule" size="0.015" fromto="-0.02 0 0 -0.02 0 -0.16"/>
      </default>
      <default class="thigh_front">
        <geom type="capsule" size="0.015" fromto="0 0 0 -0.02 0 -0.1"/>
      </default>
      <default class="thigh_end">
        <geom type="capsule" size="0.015" fromto="-0.02 0 -0.16 0 0 -0.2"/>
      </default>
      <default class="shin">
        <geom type="capsule" size="0.01" fromto="0 0 0 0.02 0 -0.13"/>
      </default>
      <default class="ankle">
        <geom type="capsule" size="0.01" fromto="0.02 0 -0.13 0 0 -0.2"/>
      </default>
    </default>
    <default class="look">
      <geom type="capsule" group="2" contype="0" conaffinity="0" mass="0" material="shell"/>
      <default class="look_hip">
        <geom type="cylinder" size="0.044 0.024" zaxis="1 0 0" material="rubber"/>
      </default>
      <default class="look_motor">
        <geom type="cylinder" size="0.047 0.03" zaxis="0 1 0"/>
      </default>
      <default class="look_thigh">
        <geom type="ellipsoid" size="0.031 0.018 0.135" pos="-0.003 0 -0.095"/>
      </default>
      <default class="look_knee">
        <geom type="cylinder" size="0.018 0.015" zaxis="0 1 0"/>
      </default>
      <default class="look_shin">
        <geom size="0.012" fromto="0 0 0 0.02 0 -0.13"/>
      </default>
      <default class="look_ankle">
        <geom size="0.01" fromto="0.02 0 -0.13 0 0 -0.205" material="rubber"/>
      </default>
      <default class="look_foot">
        <geom type="sphere" size="0.023" pos="0 0 -0.213" material="rubber"/>
      </default>
    </default>
  </default>

  <worldbody>
    <body name="base" pos="0 0 0.445">
      <freejoint/>
      <inertial mass="5.204" pos="0.0223 0.002 -0.0005"
        diaginertia="0.0716565 0.0630105 0.0168101" quat="-0.00342088 0.705204 0.000106698 0.708996"/>
      <geom name="trunk" class="solid" type="box" size="0.125 0.04 0.057"/>
      <geom name="right_flank" class="solid" type="cylinder" size="0.058 0.125" pos="0 -0.04 0" zaxis="1 0 0"/>
      <geom name="left_flank" class="solid" type="cylinder" size="0.058 0.125" pos="0 0.04 0" zaxis="1 0 0"/>
      <geom name="face" class="solid" type="box" size="0.005 0.06 0.05" pos="0.25 0 0"/>
      <geom name="left_cheek" class="solid" type="capsule" size="0.009 0.035" pos="0.25 0.06 -0.01"/>
      <geom name="right_cheek" class="solid" type="capsule" size="0.009 0.035" pos="0.25 -0.06 -0.01"/>
      <geom name="chin" class="solid" type="capsule" size="0.01 0.06" pos="0.25 0 -0.05" zaxis="0 -1 0"/>
      <geom name="brow" class="solid" type="capsule" size="0.021 0.052" pos="0.255 0 0.0355" zaxis="0 -1 0"/>
      <geom class="look" type="box" size="0.15 0.063 0.05"/>
      <geom class="look" size="0.056" fromto="-0.12 0.038 0 0.12 0.038 0"/>
      <geom class="look" size="0.056" fromto="-0.12 -0.038 0 0.12 -0.038 0"/>
      <geom class="look" size="0.048" fromto="-0.2 0 0.008 0.200 0 0.008"/>
      <geom class="look" type="box" size="0.1 0.03 0.004" pos="0 0 0.056" material="rubber"/>
      <geom class="look" type="ellipsoid" size="0.062 0.058 0.052" pos="0.218 0 0.008"/>
      <geom class="look" type="ellipsoid" size="0.03 0.045 0.028" pos="0.256 0 0.012" material="rubber"/>
      <geom class="look" type="sphere" size="0.007" pos="0.279 0.02 0.018" material="lamp"/>
      <geom class="look" type="sphere" size="0.007" pos="0.279 -0.02 0.018" material="lamp"/>

      <body name="FR_hip" pos="0.1881 -0.04675 0">
        <joint name="FR_hip_joint" class="roll"/>
        <inertial mass="0.68" pos="-0.0049166 0.00762615 -8.865e-05"
          diaginertia="0.000734064 0.000468438 0.000398719" quat="0.507341 0.514169 0.495027 0.482891"/>
        <geom class="motor" pos="0 -0.045 0"/>
        <geom class="motor" pos="0 -0.065 0" size="0.031 0.02"/>
        <geom class="look_hip"/>
        <body name="FR_thigh" pos="0 -0.08 0">
          <joint name="FR_thigh_joint" class="pitch"/>
          <inertial mass="1.009" pos="-0.00304722 0.019315 -0.0305004"
            diaginertia="0.00478717 0.00460903 0.000709268" quat="0.65243 -0.0272313 0.0775126 0.753383"/>
          <geom class="thigh_back"/>
          <geom class="thigh_front"/>
          <geom class="thigh_end"/>
          <geom class="look_motor" pos="0 0.02 0"/>
          <geom class="look_thigh"/>
          <body name="FR_calf" pos="0 0 -0.213">
            <joint name="FR_calf_joint" class="knee"/>
            <inertial mass="0.195862" pos="0.00429862 0.000976676 -0.146197"
              diaginertia="0.00149767 0.00148468 3.58427e-05" quat="0.691246 0.00357467 0.00511118 0.722592"/>
            <geom class="shin"/>
            <geom class="ankle"/>
            <geom name="FR_foot" class="sole"/>
            <geom class="look_knee"/>
            <geom class="look_shin"/>
            <geom class="look_ankle"/>
            <geom class="look_foot"/>
          </body>
        </body>
      </body>

      <body name="FL_hip" pos="0.1881 0.04675 0">
        <joint name="FL_hip_joint" class="roll"/>
        <inertial mass="0.68" pos="-0.0049166 -0.00762615 -8.865e-05"
          diaginertia="0.000734064 0.000468438 0.000398719" quat="0.482891 0.495027 0.514169 0.507341"/>
        <geom class="motor" pos="0 0.045 0"/>
        <geom class="motor" pos="0 0.065 0" size="0.031 0.02"/>
        <geom class="look_hip"/>
        <body name="FL_thigh" pos="0 0.08 0">
          <joint name="FL_thigh_joint" class="pitch"/>
          <inertial mass="1.009" pos="-0.00304722 -0.019315 -0.0305004"
            diaginertia="0.00478717 0.00460903 0.000709268" quat="0.753383 0.0775126 -0.0272313 0.65243"/>
          <geom class="thigh_back"/>
          <geom class="thigh_front"/>
          <geom class="thigh_end"/>
          <geom class="look_motor" pos="0 -0.02 0"/>
          <geom class="look_thigh"/>
          <body name="FL_calf" pos="0 0 -0.213">
            <joint name="FL_calf_joint" class="knee"/>
            <inertial mass="0.195862" pos="0.00429862 0.000976676 -0.146197"
              diaginertia="0.00149767 0.00148468 3.58427e-05" quat="0.691246 0.00357467 0.00511118 0.722592"/>
            <geom class="shin"/>
            <geom class="ankle"/>
            <geom name="FL_foot" class="sole"/>
            <geom class="look_knee"/>
            <geom class="look_shin"/>
            <geom class="look_ankle"/>
            <geom class="look_foot"/>
          </body>
        </body>
      </body>

      <body name="RR_hip" pos="-0.1881 -0.04675 0">
        <joint name="RR_hip_joint" class="roll"/>
        <inertial mass="0.68" pos="0.0049166 0.00762615 -8.865e-05"
          diaginertia="0.000734064 0.000468438 0.000398719" quat="0.495027 0.482891 0.507341 0.514169"/>
        <geom class="motor" pos="0 -0.045 0"/>
        <geom class="motor" pos="0 -0.065 0" size="0.031 0.02"/>
        <geom class="motor"/>
        <geom class="look_hip"/>
        <body name="RR_thigh" pos="0 -0.08 0">
          <joint name="RR_thigh_joint" class="pitch"/>
          <inertial mass="1.009" pos="-0.00304722 0.019315 -0.0305004"
            diaginertia="0.00478717 0.00460903 0.000709268" quat="0.65243 -0.0272313 0.0775126 0.753383"/>
          <geom class="thigh_back"/>
          <geom class="thigh_front"/>
          <geom class="thigh_end"/>
          <geom class="look_motor" pos="0 0.02 0"/>
          <geom class="look_thigh"/>
          <body name="RR_calf" pos="0 0 -0.213">
            <joint name="RR_calf_joint" class="knee"/>
            <inertial mass="0.195862" pos="0.00429862 0.000976676 -0.146197"
              diaginertia="0.00149767 0.00148468 3.58427e-05" quat="0.691246 0.00357467 0.00511118 0.722592"/>
            <geom class="shin"/>
            <geom class="ankle"/>
            <geom name="RR_foot" class="sole"/>
            <geom class="look_knee"/>
            <geom class="look_shin"/>
            <geom class="look_ankle"/>
            <geom class="look_foot"/>
          </body>
        </body>
      </body>

      <body name="RL_hip" pos="-0.1881 0.04675 0">
        <joint name="RL_hip_joint" class="roll"/>
        <inertial mass="0.68" pos="0.0049166 -0.00762615 -8.865e-05"
          diaginertia="0.000734064 0.000468438 0.000398719" quat="0.514169 0.507341 0.482891 0.495027"/>
        <geom class="motor" pos="0 0.045 0"/>
        <geom class="motor" pos="0 0.065 0" size="0.031 0.02"/>
        <geom class="motor"/>
        <geom class="look_hip"/>
        <body name="RL_thigh" pos="0 0.08 0">
          <joint name="RL_thigh_joint" class="pitch"/>
          <inertial mass="1.009" pos="-0.00304722 -0.019315 -0.0305004"
            diaginertia="0.00478717 0.00460903 0.000709268" quat="0.753383 0.0775126 -0.0272313 0.65243"/>
          <geom class="thigh_back"/>
          <geom class="thigh_front"/>
          <geom class="thigh_end"/>
          <geom class="look_motor" pos="0 -0.02 0"/>
          <geom class="look_thigh"/>
          <body name="RL_calf" pos="0 0 -0.213">
            <joint name="RL_calf_joint" class="knee"/>
            <inertial mass="0.195862" pos="0.00429862 0.000976676 -0.146197"
              diaginertia="0.00149767 0.00148468 3.58427e-05" quat="0.691246 0.00357467 0.00511118 0.722592"/>
            <geom class="shin"/>
            <geom class="ankle"/>
            <geom name="RL_foot" class="sole"/>
            <geom class="look_knee"/>
            <geom class="look_shin"/>
            <geom class="look_ankle"/>
            <geom class="look_foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
